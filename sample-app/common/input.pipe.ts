import { BadRequestException, type ArgumentMetadata, type PipeTransform } from '@nestjs/common';

/** A pipe for one field: `read` gives its value, or undefined for a 400 that names the field. */
function field<T>(expected: string, read: (value: unknown) => T | undefined): PipeTransform<unknown, T> {
  return {
    transform(value: unknown, { data }: ArgumentMetadata): T {
      const result = read(value);
      if (result === undefined) throw new BadRequestException(`${data} must be ${expected}.`);
      return result;
    },
  };
}

export const textPipe = field('a text of 1 to 200 characters', (value) =>
  typeof value === 'string' && value !== '' && value.length <= 200 ? value : undefined,
);

export const wholePipe = (least: number, most: number): PipeTransform<unknown, number> =>
  field(`a whole number from ${least} to ${most}`, (value) => {
    const number = typeof value === 'string' && /^\d+$/.test(value) ? Number(value) : value;
    return Number.isInteger(number) && Number(number) >= least && Number(number) <= most
      ? Number(number)
      : undefined;
  });
