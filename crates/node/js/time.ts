/** It throws on an invalid date, which would otherwise mean no bound. */
export function micros(date?: Date): number | undefined {
  return date && Date.parse(date.toISOString()) * 1000;
}
