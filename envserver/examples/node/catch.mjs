// Catch falling balls, seen as a picture of 5 rows by 3 columns. Also keeps the rules for repeats.
//   npm ci && node catch.mjs
import { decode, encode } from "@msgpack/msgpack";
import { Reply } from "zeromq";

const ROWS = 5, COLUMNS = 3, TAKEOVER_MS = 10_000;
const HELLO = {
  version: 1,
  observation_space: { type: "box", shape: [ROWS, COLUMNS], low: 0, high: 1 },
  action_space: { type: "discrete", n: 3, start: -1 },
  action_names: ["left", "stay", "right"],
  gamma: 0.9,
  seeding: true,
  repeats: true,
};
const error = (code, message) => ({ error: { code, message } });

class Game {
  constructor(seed) {
    // `??`, not `||`: 0 is a seed like any other. Math.random takes none, hence Lehmer's generator.
    this.random = 1 + ((seed ?? Date.now()) % 2147483646);
    this.paddle = 1;
    this.steps = 0;
    this.drop();
  }

  drop() {
    this.random = (this.random * 48271) % 2147483647;
    this.ball = { row: 0, column: this.random % COLUMNS };
  }

  picture() {
    const pixels = Array.from({ length: ROWS }, () => Array(COLUMNS).fill(0));
    pixels[this.ball.row][this.ball.column] = pixels[ROWS - 1][this.paddle] = 1;
    return pixels;
  }

  step(move) {
    this.paddle = Math.max(0, Math.min(COLUMNS - 1, this.paddle + move));
    const landed = ++this.ball.row === ROWS - 1;
    const caught = landed && this.ball.column === this.paddle;
    if (caught) this.drop();
    const terminated = landed && !caught, truncated = ++this.steps === 100;
    this.over = terminated || truncated;
    return { observation: this.picture(), reward: Number(caught), terminated, truncated };
  }
}

let game, holder;

function execute({ op, client, seed, action }) {
  const holds = holder !== undefined && client === holder.client;
  switch (op) {
    case "reset":
      if (holder && !holds && Date.now() - holder.heard < TAKEOVER_MS) return error("busy", "Another agent is playing.");
      holder = { client };
      game = new Game(seed);
      return { observation: game.picture() };
    case "step":
      if (!holds || game.over) return error("no_episode", "Reset first.");
      return [-1, 0, 1].includes(action) ? game.step(action) : error("bad_request", "The action must be -1, 0 or 1.");
    case "render":
      return error("unsupported", "This simulator has no pictures.");
    case "close":
      if (holds) holder = undefined;
      return {};
    default:
      return error("bad_request", "Not a request that this simulator knows.");
  }
}

function answer(request) {
  if (request.op === "hello") return HELLO;
  const holds = () => holder !== undefined && request.client === holder.client;
  if (holds() && request.seq === holder.seq) return holder.reply;
  if (holds() && request.seq < holder.seq) return error("stale", "That request is older than the last.");
  const reply = execute(request);
  if (holds()) Object.assign(holder, { seq: request.seq, reply, heard: Date.now() });
  return reply;
}

const socket = new Reply();
if (process.env.STEPWIRE_ENDPOINT) socket.connect(process.env.STEPWIRE_ENDPOINT);
else await socket.bind("tcp://127.0.0.1:5555");
for await (const [frame] of socket) {
  let request = {};
  try {
    request = decode(frame) ?? {};
  } catch {} // answered with bad_request, like any other unknown request
  await socket.send(encode({ ...answer(request), client: request.client, seq: request.seq }));
}
