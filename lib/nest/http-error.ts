import { BadRequestException, PayloadTooLargeException } from '@nestjs/common';

/** What the app's filters get for a request that a feature rejects for its content. */
export const httpError = (status: 400 | 413, message: string): Error =>
  status === 413 ? new PayloadTooLargeException(message) : new BadRequestException(message);
