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

export const url = (route, query = {}) =>
  `/api/${route}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined))}`;

export async function request(route, query, options) {
  const headers = { authorization: `Bearer ${encodeURIComponent(session.token)}` };
  const response = await fetch(url(route, query), { ...options, headers });
  if (response.ok) return response;
  throw new (response.status === 401 ? SignedOut : Error)(await response.text());
}

export const get = async (route, query) => (await request(route, query)).json();
