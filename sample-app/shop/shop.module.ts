import { Module } from '@nestjs/common';
import { PublicApiController } from './public-api.controller.js';
import { SessionController } from './session.controller.js';
import { UsersController } from './users.controller.js';

/** The API of the `laravel` profile. It has no rate-limit decorator: the profile's patterns do it all. */
@Module({ controllers: [UsersController, PublicApiController, SessionController] })
export class ShopModule {}
