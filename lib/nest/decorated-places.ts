import type { AppClass, Method } from '../adapters/nest/methods.js';
import { shared } from '../core/shared.js';
import type { Place, Rule } from '../routes/places.js';

// Strings, so that every copy of this package in a process reads the others' decorators.
/** On a class or a function, or on a prototype under a method's name, where it outlasts a wrapper of the method. */
const PLACE = 'nestjs-scoped-rate-limit:place';
/** On a method's function, so that its first place follows it to any class that a mixin copies it to. */
const ORIGIN = 'nestjs-scoped-rate-limit:origin';
/** On a class or a prototype: the names of its decorated properties. */
const PROPERTIES = 'nestjs-scoped-rate-limit:properties';

type Property = string | symbol;

interface Origin {
  readonly place: Place;
  readonly prototype: object;
}

/** Weak, since an app that a test never closes must not stay in memory. */
const listeners = shared('decoration listeners', new Set<WeakRef<() => void>>());

const own = <T>(key: string, target: object, property?: Property): T | undefined =>
  Reflect.getOwnMetadata(key, target, property!) as T | undefined;

const isDefined = (place: Place | undefined): place is Place => place !== undefined;

function chainOf(start: object | null): object[] {
  return start === null ? [] : [start, ...chainOf(Reflect.getPrototypeOf(start))];
}

function placeAt(target: object, property: Property | undefined, name: string, level: Place['level']): Place {
  const place = own<Place>(PLACE, target, property) ?? { name, level, rules: [] };
  Reflect.defineMetadata(PLACE, place, target, property!);
  return place;
}

/** Code that applies a decorator by hand may give a class, an instance or any object in place of a prototype. */
function placeOfProperty(given: object | undefined, property: Property, callback: unknown): Place {
  const meansPrototype = typeof given === 'function' && !(property in given);
  const target = (meansPrototype ? given.prototype : given) as object;
  const type = typeof target === 'function' ? target : target?.constructor;
  const name = `${type?.name}.${String(property)}`;
  const method: unknown = callback ?? (target && Reflect.getOwnPropertyDescriptor(target, property)?.value);
  const isOfClass = typeof target === 'function' || Object.hasOwn(target ?? {}, 'constructor');
  if (!isOfClass && typeof method === 'function') return placeAt(method, undefined, name, 'method');

  const place = placeAt(target, property, name, 'method');
  Reflect.defineMetadata(PROPERTIES, new Set(own<Set<Property>>(PROPERTIES, target)).add(property), target);
  if (typeof method === 'function' && own(ORIGIN, method) === undefined)
    Reflect.defineMetadata(ORIGIN, { place, prototype: target } satisfies Origin, method);
  return place;
}

/** Records a decorator. It takes the arguments that the decorator got. */
export function addRule(
  rule: Rule,
  target: object,
  property?: Property,
  descriptor?: PropertyDescriptor,
): void {
  const place =
    property === undefined && descriptor === undefined
      ? placeAt(
          target,
          undefined,
          (target as { name: string }).name,
          'prototype' in target ? 'class' : 'method',
        )
      : placeOfProperty(target, property ?? '', descriptor?.value);
  place.rules.unshift(rule);
  for (const reference of listeners) {
    const listener = reference.deref();
    if (listener === undefined) listeners.delete(reference);
    else listener();
  }
}

/** Calls `listener` after each decorator, for as long as something else holds it. Returns the function that stops that. */
export function onDecoration(listener: () => void): () => void {
  const reference = new WeakRef(listener);
  listeners.add(reference);
  return () => listeners.delete(reference);
}

/** The decorated classes that affect a class, furthest first. */
export function classPlacesOf({ type, listedType }: AppClass): Place[] {
  const classes = new Set([type, listedType].flatMap((it) => chainOf(it ?? null).reverse()));
  return Array.from(classes, (it) => own<Place>(PLACE, it)).filter(isDefined);
}

/** The prototypes from a class's own up to the one that has the method, and those beyond it. */
function splitAtOwner({ prototype, methodName }: Method): [reaching: object[], overridden: object[]] {
  const chain = chainOf(prototype);
  const end = chain.findIndex((it) => Object.hasOwn(it, methodName)) + 1;
  return [chain.slice(0, end), chain.slice(end)];
}

/** The places of a method, furthest first: where it was written, each class that inherits it, and its function. */
export function methodPlacesOf(method: Method): Place[] {
  const { methodName, callbacks } = method;
  const prototypes = splitAtOwner(method)[0].reverse();
  const origin = own<Origin>(ORIGIN, callbacks[0]!);
  // What a subclass puts on an inherited method does not hold for its base class or its siblings.
  const isCopy = origin !== undefined && !chainOf(origin.prototype).includes(prototypes[0]!);
  const places = [
    isCopy ? origin.place : undefined,
    ...prototypes.map((it) => own<Place>(PLACE, it, methodName)),
    ...callbacks.map((it) => own<Place>(PLACE, it)),
  ];
  return [...new Set(places.filter(isDefined))];
}

/** The decorated places that affect a method, furthest first. */
export const placesOf = (method: Method): Place[] => [...classPlacesOf(method), ...methodPlacesOf(method)];

/** The place of the nearest decorated method that this one overrides. As with Nest's decorators, it does not hold. */
export const overriddenPlaceOf = (method: Method): Place | undefined =>
  splitAtOwner(method)[1]
    .map((it) => own<Place>(PLACE, it, method.methodName))
    .find(isDefined);

/** The decorated properties of a class that Nest takes for no method: fields, accessors, symbols and static ones. */
export function strayPlacesOf({ listedType, prototype }: AppClass): Place[] {
  const isMethod = (target: object, property: Property): boolean =>
    typeof target !== 'function' &&
    typeof property === 'string' &&
    chainOf(prototype).some(
      (it) => typeof Reflect.getOwnPropertyDescriptor(it, property)?.value === 'function',
    );
  return [...chainOf(listedType ?? null), ...chainOf(prototype)].flatMap((target) =>
    [...(own<Set<Property>>(PROPERTIES, target) ?? [])]
      .filter((property) => !isMethod(target, property))
      .map((property) => own<Place>(PLACE, target, property)!),
  );
}
