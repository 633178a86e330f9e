import { Global, Module } from '@nestjs/common';
import { AuthService } from './auth.service.js';
import { JwksController } from './jwks.controller.js';

@Global()
@Module({ controllers: [JwksController], providers: [AuthService], exports: [AuthService] })
export class AuthModule {}
