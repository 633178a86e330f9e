// Starts an app with the default options, and prints the message of the error that stops it, or null.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';

async function start() {
  const { RateLimitModule } = await import('nestjs-scoped-rate-limit');
  class App {}
  Module({ imports: [RateLimitModule.forRoot()] })(App);
  const app = await NestFactory.create(App, { logger: false, abortOnError: false });
  await app.listen(0, '127.0.0.1');
  await app.close();
}

start().then(
  () => console.log('null'),
  (error) => console.log(JSON.stringify(error.message)),
);
