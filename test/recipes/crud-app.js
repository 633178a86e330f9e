// Serves notes through @dataui/crud, which requires Nest's ES modules in a way that Jest cannot on Node 20.
// The arguments are a port, the compiled recipe, and the kind of bulk route: see crud.e2e-spec.ts.
import 'reflect-metadata';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimiter } from '../../dist/esm/index.js';

// Node 20 can require Nest's ES modules only once they have been evaluated.
const { Crud, Override, ParsedBody } = await import('@dataui/crud');

const [port, file, bulkRoute] = process.argv.slice(2);
const { rateLimit, routes, perRow } = await import(file);

function decorate(decorators, { prototype }, name) {
  Reflect.decorate(decorators, prototype, name, Object.getOwnPropertyDescriptor(prototype, name));
}

const rows = [];
class Note {}
class NotesController {
  service = {
    getMany: async () => rows,
    createOne: async (_request, note) => void rows.push(note),
    createMany: async (_request, { bulk }) => void rows.push(...Array.from(bulk)),
    updateOne: async () => {},
    replaceOne: async () => {},
    deleteOne: async () => {},
  };

  importNotes({ bulk }) {
    rows.push(...bulk);
  }
}

if (bulkRoute.startsWith('override')) {
  Reflect.defineMetadata('design:paramtypes', [Object], NotesController.prototype, 'importNotes');
  ParsedBody()(NotesController.prototype, 'importNotes', 0);
  const cost = bulkRoute === 'override with perRow' ? [perRow] : [];
  decorate([Override('createManyBase'), ...cost], NotesController, 'importNotes');
}
const options = {
  model: { type: Note },
  validation: false,
  routes: bulkRoute.endsWith('routes') ? routes : {},
};
Reflect.decorate([Crud(options), Controller('notes')], NotesController);

class TableController {
  table() {
    return app.get(RateLimiter).routeTable();
  }
}
decorate([Get()], TableController, 'table');
Controller('table')(TableController);

class AppModule {}
Module({ imports: [rateLimit], controllers: [NotesController, TableController] })(AppModule);

const app = await NestFactory.create(AppModule, { logger: ['error', 'warn'] });
app.use((request, _response, next) => ((request.user = { id: 'ann' }), next()));
await app.listen(port, '127.0.0.1');
