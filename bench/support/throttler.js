// These CommonJS packages can require Nest 12 only once it has been loaded.
import 'reflect-metadata';
import '@nestjs/common';
import '@nestjs/core';

export { ThrottlerStorageRedisService } from '@nest-lab/throttler-storage-redis';
export { ThrottlerGuard, ThrottlerModule, ThrottlerStorageService } from '@nestjs/throttler';
