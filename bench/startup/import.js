// node import.js import|require
// Prints what it takes to load the package in a process that has loaded Nest, and nothing else.
import 'reflect-metadata';
import '@nestjs/common';
import '@nestjs/core';
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';

const LOADERS = { import: (name) => import(name), require: createRequire(import.meta.url) };

const startedAt = performance.now();
const { RateLimitModule } = await LOADERS[process.argv[2]]('nestjs-scoped-rate-limit');
const ms = performance.now() - startedAt;

assert.equal(typeof RateLimitModule.forRoot, 'function');
console.log(JSON.stringify({ ms }));
