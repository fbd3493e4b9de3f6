// Talking to the gateway. The token travels in a header and never in a cookie, so other sites cannot use it.

const TOKEN = "quern.token";

export class SignedOut extends Error {}

export const session = {
  get token() {
    return localStorage.getItem(TOKEN);
  },
  begin: (token) => localStorage.setItem(TOKEN, token.trim()),
  end: () => localStorage.removeItem(TOKEN),
};

const withQuery = (path, query = {}) =>
  `${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined))}`;

export const encodePath = (path) => path.split("/").map(encodeURIComponent).join("/");

// WebHDFS's second step, which carries the bytes. The first would send us to another origin.
export const contents = (op, path, query) => withQuery(`/webhdfs/v1${encodePath(path)}`, { op, data: true, ...query });

export async function send(url, options) {
  const headers = { authorization: `Bearer ${encodeURIComponent(session.token)}` };
  const response = await fetch(url, { ...options, headers });
  if (response.ok) return response;
  const fromWebHdfs = response.headers.get("content-type") === "application/json";
  const message = fromWebHdfs ? (await response.json()).RemoteException.message : await response.text();
  throw new (response.status === 401 ? SignedOut : Error)(message);
}

export const get = async (route, query) => (await send(withQuery(`/api/${route}`, query))).json();
export const post = async (route, query) => (await send(withQuery(`/api/${route}`, query), { method: "POST" })).json();
