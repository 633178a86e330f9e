import type { LazyModuleLoader, ModulesContainer } from '@nestjs/core';
import { onLazyModule } from '../adapters/nest/lazy-modules.js';
import { coded } from '../core/codes.js';
import type { Notices } from '../core/log.js';
import type { Place } from '../routes/places.js';
import type { Handler } from '../routes/route.js';
import { onDecoration } from './decorated-places.js';
import { declaredPlaces } from './decorator-checks.js';

/** Reports the decorators that reach an app after its routes have been planned, and so have no effect. */
export class LateDecorators {
  /** How many of each place's rules have been planned or reported. */
  private readonly ruleCounts = new Map<Place, number>();
  /** The places of the gateways that were given guards, which is done before the routes are planned. */
  private readonly guarded: ReadonlySet<Place>;
  private stopListening: (() => void) | undefined;
  private isReportDue = false;

  constructor(
    private readonly modules: ModulesContainer,
    gatewayHandlers: readonly Handler[],
    private readonly notices: Notices,
  ) {
    this.guarded = new Set(gatewayHandlers.flatMap(({ places }) => places));
  }

  /** Call it when the routes of these handlers have been planned. */
  planned(handlers: readonly Handler[]): void {
    const ofGateways = handlers.flatMap(({ kind, places }) => (kind === 'message' ? places : []));
    const unguarded = new Set(ofGateways.filter((place) => !this.guarded.has(place)));
    for (const place of declaredPlaces(this.modules))
      if (!unguarded.has(place)) this.ruleCounts.set(place, place.rules.length);
  }

  /** Reports what has come so far, and from now on whatever is decorated or loaded. */
  watch(loader: LazyModuleLoader): void {
    this.report();
    if (this.stopListening !== undefined) return;
    this.stopListening = onDecoration(this.reportSoon);
    onLazyModule(loader, () => this.report());
  }

  close(): void {
    this.stopListening?.();
  }

  /** Decorators come in runs, as when a file is loaded. */
  private readonly reportSoon = (): void => {
    if (this.isReportDue) return;
    this.isReportDue = true;
    queueMicrotask(() => this.report());
  };

  private report(): void {
    this.isReportDue = false;
    try {
      for (const place of declaredPlaces(this.modules)) {
        const { name, rules } = place;
        const late = rules.slice(0, rules.length - (this.ruleCounts.get(place) ?? 0));
        this.ruleCounts.set(place, rules.length);
        if (late.length === 0) continue;
        this.notices.warn(
          coded(
            'RL_DECORATOR_TOO_LATE',
            `${late.map(({ decorator }) => `@${decorator}`).join(', ')} on ${name} has no effect: it was ` +
              'applied, or its module was loaded, after startup. Do that before NestFactory.create(), or ' +
              'call RateLimiter.consume() in the method.',
          ),
        );
      }
    } catch (error) {
      this.notices.failure(
        coded(
          'RL_UNEXPECTED_ERROR',
          'Decorators that were applied or loaded after startup could not be checked',
        ),
        error,
      );
    }
  }
}
