% A motor whose speed should follow a set point.
%   octave-cli motor.m
pkg load zeromq
addpath(fileparts(mfilename("fullpath")));
sigterm_dumps_octave_core(false);

function reply = refusal(code, message)
  reply.error = struct("code", code, "message", message);
end

function [reply, motor] = answer(request, motor)
  switch request.op
    case "hello"
      reply = struct("version", 1, "gamma", 0.8, "seeding", true);
      reply.observation_space = struct("type", "box", "shape", {{2}}, "low", -1, "high", 1);
      reply.action_space = struct("type", "discrete", "n", 3, "start", -1);
      reply.sensor_names = {"speed", "set_point"};
    case "reset"
      if isfield(request, "seed") && !isempty(request.seed)
        rand("state", [mod(request.seed, 2^31), floor(request.seed / 2^31)]);
      end
      motor = struct("player", request.client, "speed", 0, "goal", 1.4 * rand() - 0.7, "steps", 0);
      reply.observation = [motor.speed, motor.goal];
    case "step"
      if !strcmp(request.client, motor.player)
        reply = refusal("no_episode", "Reset first.");
        return
      end
      assert(isscalar(request.action) && any(request.action == -1:1), "The action must be -1, 0 or 1.");
      motor.speed += 0.15 * (request.action - motor.speed);
      motor.steps += 1;
      reply = struct("observation", [motor.speed, motor.goal], "reward", -abs(motor.speed - motor.goal), ...
                     "terminated", false, "truncated", motor.steps == 30);
      if reply.truncated
        motor.player = "";
      end
    case "render"
      reply = refusal("unsupported", "This simulator has no pictures.");
    case "close"
      reply = struct();
    otherwise
      error("Unknown op.");
  end
end

socket = zmq_socket(ZMQ_REP);
if !isempty(getenv("STEPWIRE_ENDPOINT"))
  zmq_connect(socket, getenv("STEPWIRE_ENDPOINT"));
else
  zmq_bind(socket, "tcp://127.0.0.1:5555");
end
motor.player = "";
while true
  % Octave acts on Ctrl-C and SIGTERM only between calls, so no call may block for long.
  if !zmq_poll(socket, 100)
    continue
  end
  client = seq = [];
  try
    request = msgpack_read(zmq_recv(socket, 65536), 1);
    [client, seq] = deal(request.client, request.seq);
    [reply, motor] = answer(request, motor);
  catch problem
    reply = refusal("bad_request", problem.message);
  end
  reply.client = client;
  reply.seq = seq;
  zmq_send(socket, msgpack_write(reply));
end
