// Our two guards as Nest calls them, in an app with few or many routes.
import assert from 'node:assert/strict';
import { ApplicationConfig } from '@nestjs/core';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { RateLimitModule } from 'nestjs-scoped-rate-limit';
import { rateLimitTesting } from 'nestjs-scoped-rate-limit/testing';
import { createApp } from '../support/nest.js';
import { serveCalls } from '../support/processes.js';
import { addressOf, tokenOf } from '../support/subjects.js';

let run;

serveCalls({
  async open({ routes, callers, stepMs }) {
    const { app, Api } = await createApp('Fastify', { imports: [RateLimitModule.forRoot()] }, routes);
    await app.init();
    const handlers = Array.from({ length: routes }, (_, n) => Api.prototype[`r${n}`]);
    const [first] = app.get(ApplicationConfig).getGlobalGuards();
    const [last] = Reflect.getMetadata('__guards__', handlers[0]);
    const { advance } = rateLimitTesting(app);
    const response = { raw: { setHeader() {} }, header() {} };

    run = (count) => {
      for (let n = 0; n < count; n++) {
        if (n % callers === 0) advance(stepMs);
        const request = { ip: addressOf(n % callers), headers: {}, user: { id: tokenOf(n % callers) } };
        const context = new ExecutionContextHost([request, response], Api, handlers[n % routes]);
        assert.ok(first.canActivate(context) === true && last.canActivate(context) === true);
      }
    };
  },

  async decide({ count }) {
    const startedAt = performance.now();
    run(count);
    return { rate: count / ((performance.now() - startedAt) / 1000) };
  },
});
