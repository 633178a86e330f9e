import { ApiBody } from '@nestjs/swagger';

/** Documents a JSON body by an example that works when it is sent from Swagger UI. */
export const ExampleBody = (example: object): MethodDecorator =>
  ApiBody({ schema: { type: 'object', example } });
