// Portkey has no setting for its address, and would otherwise be an open proxy on every interface.
import { Server } from "node:http";

const { listen } = Server.prototype;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", rest.at(-1));
};
