// A server that fails the statement named in its argument after the status 200, and then ends.
import { Buffer } from "node:buffer";
import { createServer } from "node:http";
import process from "node:process";
import { text } from "node:stream/consumers";

const server = createServer(async (request, response) => {
  const asked = request.url + (await text(request));
  response.setHeader("Connection", "close");
  if (asked.includes(process.argv[2])) {
    response.end("Code: 241. DB::Exception: Memory limit exceeded\n");
    server.close();
  } else if (asked.includes("schema_version")) {
    response.end(Buffer.from([1, 0, 0, 0, 0, 0, 0, 0]));
  } else {
    response.end();
  }
});
server.listen(0, "127.0.0.1", () => process.stdout.write(`${server.address().port}\n`));
