// Fetches the trace that this page's address selects, and hands it to Perfetto in the frame.
"use strict";

const frame = document.querySelector("iframe");
const perfettoOrigin = new URL(frame.src).origin;
const notice = document.querySelector("output");
const traceAddress = `trace.pftrace${location.search}`;
document.getElementById("download").href = traceAddress;

// Perfetto drops messages until it has started, and then answers PING with PONG.
const started = new Promise((resolve) => {
  let pinging;
  frame.onload = () => (pinging ??= setInterval(() => frame.contentWindow.postMessage("PING", perfettoOrigin), 100));
  addEventListener("message", ({ source, data }) => {
    if (source !== frame.contentWindow || data !== "PONG") return;
    clearInterval(pinging);
    resolve();
  });
});

async function openTrace() {
  const response = await fetch(traceAddress);
  if (!response.ok) throw new Error(await response.text());
  const buffer = await response.arrayBuffer();
  notice.textContent = "Waiting for Perfetto…";
  await started;
  const trace = { buffer, title: document.title, fileName: "trace.pftrace", localOnly: true };
  frame.contentWindow.postMessage({ perfetto: trace }, perfettoOrigin, [buffer]);
  notice.textContent = "";
}

openTrace().catch((error) => (notice.textContent = error.message));
