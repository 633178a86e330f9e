// The parts of an OpenAPI document that this package reads or writes. They are declared here so that it needs no
// peer dependency on @nestjs/swagger: npm would resolve that to its newest version, and refuse an app on an older Nest.

interface Reference {
  $ref: string;
}

interface ResponseObject {
  description: string;
  headers?: Record<string, object>;
  content?: Record<string, { schema?: object; example?: unknown }>;
}

interface OperationObject {
  operationId?: string;
  responses: Record<string, ResponseObject | Reference | undefined>;
}

export interface OpenAPIObject {
  /** Each path has a property like `get` for each of its methods. */
  paths: Record<string, { get?: OperationObject }>;
  components?: { schemas?: Record<string, object> };
}
