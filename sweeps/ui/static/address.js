// The view is in the address, after "#". The token is kept out of it, so that a link can be shared.

const given = new URLSearchParams(location.search).get("token");
if (given) {
  localStorage.setItem("token", given);
  history.replaceState(null, "", location.pathname + location.hash);
}

export const view = () => new URLSearchParams(location.hash.slice(1));

// Gives a key these values. With `inPlace`, the browser's history gets no new entry.
export function change(name, values, inPlace = false) {
  const next = view();
  next.delete(name);
  if (name !== "pick") next.delete("page");
  for (const value of values.filter(Boolean)) next.append(name, value);
  if (inPlace) location.replace(`#${next}`);
  else location.hash = next;
}

export function ask(path, values, options) {
  const query = new URLSearchParams(values);
  query.set("token", localStorage.getItem("token"));
  return fetch(`api/${path}?${query}`, options);
}
