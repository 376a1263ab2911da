// Calls to the worker, and the token that they carry.

const TOKEN = "tailrace.token";
// Relative to the page, so that a proxy may serve the worker under a path.
const ROOT = new URL("..", document.baseURI);
const READ_SECONDS = 45;
const CHANGE_SECONDS = 90;

/** What the token allows, as `GET /console/session` last said. */
export const session = { access: "none", needs_token: true, version: null };

export const mayChange = () => session.access === "full";

export class ApiError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const connectorPath = (name, rest = "") => `connectors/${encodeURIComponent(name)}${rest}`;

export const query = (parameters) =>
  `?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null))}`;

export async function call(method, path, body, options = {}) {
  const { token = sessionStorage.getItem(TOKEN), signal } = options;
  const seconds = options.seconds ?? (method === "GET" ? READ_SECONDS : CHANGE_SECONDS);
  const headers = { "X-Tailrace-Console": "1" };
  // A header holds bytes, and the worker reads them as UTF-8.
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...utf8(token))}`;
  if (body !== undefined) headers["Content-Type"] = "application/json";
  let response, text;
  try {
    response = await fetch(new URL(path, ROOT), {
      method,
      headers,
      body: JSON.stringify(body),
      cache: "no-store",
      signal: AbortSignal.any([AbortSignal.timeout(seconds * 1000), ...(signal ? [signal] : [])]),
    });
    text = await response.text();
  } catch {
    const doubt = method === "GET" ? "" : " A change may still have taken effect.";
    throw new ApiError(0, `The worker does not answer.${doubt}`);
  }
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const reply = isJson && text ? JSON.parse(text) : null;
  if (response.status === 401) dispatchEvent(new Event("token-refused"));
  if (response.ok) return reply;
  throw new ApiError(response.status, reply?.message ?? `The answer was HTTP ${response.status}.`);
}

export const get = (path, options) => call("GET", path, undefined, options);

const utf8 = (text) => new TextEncoder().encode(text);

/** Ask what a token allows, by default this tab's. One that allows anything is kept. */
export async function openSession(token) {
  Object.assign(session, await get("console/session", { token }));
  if (token && session.access !== "none") sessionStorage.setItem(TOKEN, token);
  return session.access !== "none";
}

export function closeSession() {
  sessionStorage.removeItem(TOKEN);
  session.access = "none";
}
