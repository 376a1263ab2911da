// Places in the console. They live in the URL's fragment, which no server sees.

export const link = (...segments) => `#/${segments.map(encodeURIComponent).join("/")}`;

export const connectorLink = (name, ...rest) => link("connectors", name, ...rest);

export function go(address) {
  location.hash = address;
}

/** `segments` is null if the address is malformed. */
export function place() {
  const [, path, search] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const parameters = new URLSearchParams(search);
  try {
    return { segments: path.split("/").filter(Boolean).map(decodeURIComponent), parameters };
  } catch {
    return { segments: null, parameters };
  }
}

/** Note a page's filters in its address, with no new step for the back button. */
export function remember(parameters) {
  const search = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const path = location.hash.split("?")[0] || "#/";
  history.replaceState(history.state, "", search.size ? `${path}?${search}` : path);
}
