// Requests to the node that served the page.

const TOKEN_KEY = "spanfeed-token";
/** A node gives a request ten seconds. */
const TIMEOUT_MS = 15_000;

/** An answer that is no success, or the lack of one. */
export class Failure extends Error {
  /**
   * @param {string} message
   * @param {number} [status] zero if no answer came
   * @param {string} [code]
   */
  constructor(message, status = 0, code = "") {
    super(message);
    this.status = status;
    this.code = code;
  }

  /**
   * @param {{error_msg: string, error_code: string}} reply
   * @param {number} status
   */
  static of({ error_msg, error_code }, status) {
    return new Failure(error_msg.replace(`[${error_code}]`, ""), status, error_code);
  }

  /** @param {unknown} thrown */
  static from(thrown) {
    return thrown instanceof Failure ? thrown : new Failure(String(thrown));
  }
}

/** It lasts as long as the tab. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/**
 * @param {string} method
 * @param {string} path below /api/v1/
 * @param {{body?: Record<string, unknown>, signal?: AbortSignal}} [options]
 */
export async function request(method, path, { body, signal = AbortSignal.timeout(TIMEOUT_MS) } = {}) {
  const headers = new Headers(token.get() ? { authorization: `Bearer ${token.get()}` } : {});
  const sent = fetch(`api/v1/${path}`, { method, headers, signal, cache: "no-store", body: body && json(body) });
  const response = await sent.catch(() => {
    throw new Failure("the node does not answer");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  const { status } = response;
  throw reply?.error_msg ? Failure.of(reply, status) : new Failure(`the node answered ${status}`, status);
}

/**
 * A ts is a bigint, which JSON.stringify refuses.
 * @param {Record<string, unknown>} fields
 */
function json(fields) {
  const pairs = Object.entries(fields).map(
    ([name, value]) => `${JSON.stringify(name)}:${typeof value === "bigint" ? value : JSON.stringify(value)}`,
  );
  return `{${pairs.join(",")}}`;
}
