// Asking the server.

let token = new URLSearchParams(location.search).get("token") ?? "";

/**
 * A bookmark has the token of an earlier start, so the last one that worked is tried too.
 * @param {string} name
 * @param {object} question
 * @returns {Promise<any>}
 */
export async function ask(name, question) {
  const options = { method: "POST", body: JSON.stringify(question) };
  const response = await fetch(`ask/${name}?${new URLSearchParams({ token })}`, options).catch(
    () => {
      throw new Error("writers view doesn't answer. Is it still running, and its port forwarded?");
    },
  );
  const store = window === top ? localStorage : null; // a browser may deny it to a frame
  const kept = store?.getItem("token");
  if (response.status === 403 && kept && kept !== token) {
    token = kept;
    history.replaceState(null, "", `?token=${token}${location.hash}`);
    return ask(name, question);
  }
  if (response.ok && kept !== token) store?.setItem("token", token);
  const answer = await response
    .json()
    .catch(() => ({ error: "See the terminal of writers view." }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/**
 * @param {Source} source
 * @param {string} kind
 * @param {Item} item which may be a cell of a table
 */
export function fileAddress(source, kind, { row, column }) {
  const all = { ...source, kind, ...(row === undefined ? {} : { row, column }), token };
  return `file?${new URLSearchParams(Object.entries(all).map(([k, v]) => [k, String(v)]))}`;
}
