// What a page keeps in its address, so that a link shows what its sender saw.

const currentQuery = () => new URLSearchParams(location.hash.split("?")[1]);
const address = (page, id) => `#/${page}/${encodeURIComponent(id)}`;

const go = (hash) => (location.hash = hash);

let mirroring;
/** Airflow copies its frame's address to the address bar when the frame says that it has loaded. */
function mirrorAddress() {
  clearTimeout(mirroring);
  mirroring = setTimeout(() => frameElement?.dispatchEvent(new Event("load")), 100);
}

/** Changes the address without adding to the history. An empty value removes its key. */
function remember(changes) {
  const query = currentQuery();
  for (const [key, value] of Object.entries(changes)) {
    if (value) query.set(key, value);
    else query.delete(key);
  }
  const path = location.hash.split("?")[0] || "#/";
  history.replaceState(history.state, "", query.size ? `${path}?${query}` : path);
  mirrorAddress();
}
