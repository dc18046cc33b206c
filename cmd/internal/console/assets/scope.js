// A session's pages live under a secret base (see session.go). This keeps that
// base out of the address bar, and returns to it from a plain address. It runs
// before the page is drawn.
{
  const { base, resume } = document.documentElement.dataset;
  const known = localStorage.getItem("base");
  if (base) {
    localStorage.setItem("base", base);
    const query = new URLSearchParams(location.search);
    query.delete("done");
    query.delete("n");
    // What answers a form has no address of its own.
    const page = location.pathname.slice(base.length).replace(/^(decide|pause|resume|passkeys|trust|people).*/, "");
    history.replaceState(null, "", `/${page}${query.size ? `?${query}` : ""}`);
  } else if (resume !== undefined && known && !location.pathname.startsWith(known)) {
    document.documentElement.hidden = true;
    location.replace(known + resume);
  } else if (resume !== undefined) {
    localStorage.removeItem("base");
    history.replaceState(null, "", `/${resume}`);
  }
}
