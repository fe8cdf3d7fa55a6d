// A cart and pole that owns its main loop and dials the agent.
//   g++ -O2 -std=c++17 -DMSGPACK_NO_BOOST cartpole.cpp -o cartpole -lzmq
//   ./cartpole [ENDPOINT [KEYS]]
#include <array>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <msgpack.hpp>
#include <optional>
#include <random>
#include <zmq.hpp>

using Map = std::map<std::string, msgpack::object>;
using State = std::array<double, 4>;

struct Order {
    bool reset;
    std::optional<uint64_t> seed;
    int action;
};

// The protocol, folded into one call for each tick of the simulator's loop.
class Agent {
  public:
    Agent(const std::string& endpoint, const char* keys) {
        if (keys) {
            socket.set(zmq::sockopt::curve_serverkey, read_key(keys, "server.public"));
            socket.set(zmq::sockopt::curve_publickey, read_key(keys, "client.public"));
            socket.set(zmq::sockopt::curve_secretkey, read_key(keys, "client.secret"));
        }
        socket.connect(endpoint);
    }

    // Answers the pending reset or step, then waits for the next.
    Order exchange(const State& state, double reward, bool terminated, bool truncated) {
        if (pending)
            reply({{"observation", value(state)}, {"reward", value(reward)},
                   {"terminated", value(terminated)}, {"truncated", value(truncated)}});
        if (terminated || truncated) player.clear();
        pending = true;
        for (;;) {
            zmq::message_t frame;
            if (!socket.recv(frame)) continue;
            try {
                if (auto order = handle(frame)) return *order;
            } catch (const std::exception&) {
                refuse("bad_request", "Not a request that this simulator knows.");
            }
        }
    }

  private:
    std::optional<Order> handle(const zmq::message_t& frame) {
        request.clear();
        zone.clear();
        const msgpack::unpack_limit limit(4096, 4096, 65536, 65536, 0, 40);
        msgpack::unpack(zone, frame.data<char>(), frame.size(), nullptr, nullptr, limit).convert(request);
        const auto op = request["op"].as<std::string>(), client = request["client"].as<std::string>();
        if (op == "reset") {
            const auto seed = request["seed"].as<std::optional<uint64_t>>();
            player = client;
            return Order{true, seed, 0};
        }
        if (op == "step" && client == player) {
            const auto action = request["action"].as<double>();
            if (action == 0 || action == 1) return Order{false, {}, int(action)};
            refuse("bad_request", "The action must be 0 or 1.");
        } else if (op == "step") refuse("no_episode", "Reset first.");
        else if (op == "render") refuse("unsupported", "This simulator has no pictures.");
        else if (op == "close") reply({});
        else if (op == "hello") hello();
        else refuse("bad_request", "Unknown op.");
        return {};
    }

    void hello() {
        const Map observations{{"type", value("box")}, {"shape", value(std::array{4})}};
        const Map actions{{"type", value("discrete")}, {"n", value(2)}};
        const std::array<std::string, 4> sensors{"position", "velocity", "angle", "angular_velocity"};
        reply({{"version", value(1)}, {"observation_space", value(observations)}, {"action_space", value(actions)},
               {"sensor_names", value(sensors)}, {"seeding", value(true)}});
    }

    void refuse(const std::string& code, const std::string& message) {
        reply({{"error", value(Map{{"code", value(code)}, {"message", value(message)}})}});
    }

    void reply(Map fields) {
        fields["client"] = request["client"];
        fields["seq"] = request["seq"];
        msgpack::sbuffer bytes;
        msgpack::pack(bytes, fields);
        socket.send(zmq::buffer(bytes.data(), bytes.size()), zmq::send_flags::none);
    }

    template <class T> msgpack::object value(const T& content) { return msgpack::object(content, zone); }

    static std::string read_key(const std::string& folder, const std::string& name) {
        std::string key;
        if (!(std::ifstream(folder + "/" + name) >> key)) throw std::runtime_error("Cannot read " + name);
        return key;
    }

    zmq::context_t context;
    zmq::socket_t socket{context, zmq::socket_type::rep};
    msgpack::zone zone;
    Map request;
    std::string player;  // the client whose episode is running
    bool pending = false;
};

// Barto, Sutton and Anderson's equations, in one Euler step of 20 ms.
State simulate(const State& state, double force) {
    const auto [position, velocity, angle, spin] = state;
    const double mass = 1.1, pole = 0.1, length = 0.5, dt = 0.02, sin = std::sin(angle), cos = std::cos(angle);
    const double push = (force + pole * length * spin * spin * sin) / mass;
    const double turn = (9.8 * sin - cos * push) / (length * (4.0 / 3 - pole * cos * cos / mass));
    const double shove = push - pole * length * turn * cos / mass;
    return {position + dt * velocity, velocity + dt * shove, angle + dt * spin, spin + dt * turn};
}

int main(int argc, char** argv) try {
    const char* endpoint = argc > 1 ? argv[1] : std::getenv("STEPWIRE_ENDPOINT");
    if (!endpoint) throw std::runtime_error("Usage: cartpole ENDPOINT [KEYS]");
    Agent agent(endpoint, argc > 2 ? argv[2] : nullptr);
    std::mt19937_64 chance(std::random_device{}());
    State state{};
    for (int steps = 0;;) {
        const bool fallen = std::abs(state[0]) > 2.4 || std::abs(state[2]) > 0.21;
        const Order order = agent.exchange(state, 1.0, fallen, steps == 500);
        if (order.seed) chance.seed(*order.seed);
        if (order.reset) {
            for (double& part : state) part = std::uniform_real_distribution(-0.05, 0.05)(chance);
            steps = 0;
        } else {
            state = simulate(state, order.action ? 10.0 : -10.0);
            ++steps;
        }
    }
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
