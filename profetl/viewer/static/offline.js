// Runs before Perfetto's UI, which would load a script from Google and look for a trace processor on another port.
// The server's Content-Security-Policy forbids both; turning them down here keeps the console free of errors.
"use strict";

{
  const isElsewhere = (address) => {
    const { protocol, origin } = new URL(address, location.href);
    return protocol.startsWith("http") && origin !== location.origin;
  };

  const ownFetch = fetch;
  window.fetch = (resource, options) =>
    isElsewhere(resource.url ?? resource) ? Promise.reject(new TypeError("offline")) : ownFetch(resource, options);

  const append = document.head.append.bind(document.head);
  document.head.append = (element) => (element.src && isElsewhere(element.src) ? element.onerror?.() : append(element));

  // The UI's own policy allows other servers, and has a directive that browsers report as unknown.
  const appendChild = document.head.appendChild.bind(document.head);
  document.head.appendChild = (element) =>
    element.httpEquiv === "Content-Security-Policy" ? element : appendChild(element);
}
