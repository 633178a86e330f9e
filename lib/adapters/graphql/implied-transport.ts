import type { Reliance, Reliances } from '../reliance.js';
import type { DriverOptions } from './driver.js';

const SERVES_IT: Reliance = {
  on: '@nestjs/apollo',
  that: 'installSubscriptionHandlers means graphql-ws if the driver has getSubscriptionConfig(), and else subscriptions-transport-ws',
  lesserLoss: "No subscription is served until GraphQLModule's subscriptions option names a transport",
};

/** Other drivers may take no notice of `installSubscriptionHandlers`. */
const HONOURS_THE_OPTION = /^Apollo(Federation)?Driver$/;

/** Lets `change` see the transport that `installSubscriptionHandlers` stands for, and checks that the driver takes it up. */
export function withImpliedTransport(
  driver: object,
  given: DriverOptions,
  reliances: Reliances,
  change: (options: DriverOptions) => DriverOptions,
): DriverOptions {
  if (!given.installSubscriptionHandlers || given.subscriptions) return change(given);
  // Only Apollo's driver for Nest 12 has this method.
  const name = 'getSubscriptionConfig' in driver ? 'graphql-ws' : 'subscriptions-transport-ws';
  const options = change({ ...given, subscriptions: { [name]: {} } });
  if (!HONOURS_THE_OPTION.test(driver.constructor.name)) return options;

  const taken = reliances.expectCall(SERVES_IT);
  const transport = new Proxy(options.subscriptions![name] as object, {
    get(target, property): unknown {
      taken();
      return Reflect.get(target, property);
    },
  });
  return { ...options, subscriptions: { [name]: transport } };
}
