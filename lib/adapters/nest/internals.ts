// Every import from below the index of a Nest package. They are namespaces, so that a name which has gone is
// reported by `checkNest` rather than by the module loader, or by nobody.
import * as common from '@nestjs/common';
import * as keys from '@nestjs/common/constants.js';
import * as parameters from '@nestjs/common/enums/route-paramtypes.enum.js';
import * as contexts from '@nestjs/core/helpers/context-utils.js';
import * as hosts from '@nestjs/core/helpers/execution-context-host.js';
import * as interceptors from '@nestjs/core/interceptors/interceptors-consumer.js';
import * as pipes from '@nestjs/core/pipes/pipes-consumer.js';
import * as paths from '@nestjs/core/router/route-path-factory.js';
import { configError } from '../../core/validation.js';
import { tryOut } from '../reliance.js';
import { withVersion } from '../versions.js';

export { contexts, hosts, interceptors, keys, parameters, paths, pipes };

export const CORE = '@nestjs/core';

export const readMetadata = <T>(key: string, target: object | undefined): T | undefined =>
  target && (Reflect.getMetadata(key, target) as T | undefined);

/** Throws at startup on a Nest that is too old, or that lacks what is imported here. Routes and guards have probes. */
export function checkNest(): void {
  // Nest 11 brought this class.
  if (!('IntrinsicException' in common)) {
    throw configError(
      'RL_INCOMPATIBLE_DEPENDENCY',
      `nestjs-scoped-rate-limit works with Nest 11 and 12, and this app has ${withVersion('@nestjs/common')}. ` +
        'Upgrade Nest.',
    );
  }
  tryOut({ on: '@nestjs/common', that: 'the keys of @UseFilters and @Catch are exported' }, () =>
    Boolean(keys.EXCEPTION_FILTERS_METADATA && keys.FILTER_CATCH_EXCEPTIONS),
  );
  tryOut(
    { on: CORE, that: 'ExecutionContextHost takes the arguments of a handler' },
    () => new hosts.ExecutionContextHost(['request']).switchToHttp().getRequest() === 'request',
  );
}
