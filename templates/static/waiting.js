// Reloads the empty-queue page while sentences are waiting for the parsers.

const RELOAD_MILLISECONDS = 10_000;

setTimeout(() => location.reload(), RELOAD_MILLISECONDS);
