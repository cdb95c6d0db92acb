// Usage: proxy.mjs SERVER LIMIT [DENIED]
// A reverse proxy that answers 413 to a body of over LIMIT bytes, and to a statement with the word
// DENIED in it, what ClickHouse says to a user who lacks a grant. Prints its port, then each size.
import { Buffer } from "node:buffer";
import { createServer, request as forward } from "node:http";
import process from "node:process";

const [server, limit, denied] = process.argv.slice(2);

const proxy = createServer(async (request, response) => {
  const size = Number(request.headers["content-length"]);
  process.stdout.write(`${size}\n`);
  if (size > Number(limit)) {
    response.writeHead(413, { Connection: "close" }).end("Request Entity Too Large");
    return;
  }
  const body = Buffer.concat(await request.toArray());
  if (denied && body.includes(denied)) {
    response.writeHead(500).end("Code: 497. DB::Exception: Not enough privileges. (ACCESS_DENIED)");
    return;
  }
  const options = { method: "POST", headers: request.headers, agent: false };
  forward(server + request.url, options, (answer) =>
    answer.pipe(response.writeHead(answer.statusCode)),
  ).end(body);
});
proxy.listen(0, "127.0.0.1", () => process.stdout.write(`${proxy.address().port}\n`));
