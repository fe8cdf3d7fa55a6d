#!/usr/bin/env bash
# Draws the pictures of docs/pictures.md, beside-a-pid.md and fit.md. It needs `stepwire` on the PATH, and takes a few minutes.
set -euo pipefail
images=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"

for algo in sarsa sarsa-p; do
    for seed in 0 1 2 3 4; do
        stepwire train Acrobot-v1 --algo $algo --seed $seed --steps 20000 --eval-every 2000 --out acrobot/$algo-$seed
    done
done
stepwire train grid-7x8 --seed 0 --steps 15000 --out grid
stepwire train pendulum --seed 0 --steps 20000 --out pendulum
stepwire train heat-exchanger --seed 3 --steps 10000 --out exchanger
stepwire train heat-exchanger --authority 0 --record --seed 0 --steps 20000 --out watched
stepwire fit watched --env heat-exchanger --out fitted

rm -f "$images"/{curves,errors,rollouts,grid,map,trend,forecasts}.png "$images/pendulum.gif"
stepwire plot acrobot/* --out "$images/curves.png"
stepwire plot acrobot/* --kind errors --out "$images/errors.png"
stepwire plot acrobot/sarsa-p-0 --kind rollouts --horizon 10 --sensors 1,3,4,5 --out "$images/rollouts.png"
stepwire plot grid --kind map --out "$images/grid.png"
stepwire plot pendulum --kind map --out "$images/map.png"
stepwire plot exchanger --kind trend --out "$images/trend.png"
stepwire plot fitted --out "$images/forecasts.png"
stepwire eval pendulum --episodes 1 --episode-cap 80 --video "$images/pendulum.gif"
