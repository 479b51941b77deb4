#!/bin/sh
# Tests each promise about syncs against a real power cut. It powers off the machine that runs it!
#
# Run it as root at each boot of a throwaway virtual machine, in a folder on the disk under test,
# until it prints "finished". Each boot checks the case before, and ends in the next one's cut. A
# case has a boot to itself, because on ext4 one file's sync can save another's changes too.

[ "$THROWAWAY_MACHINE" = 1 ] || { echo "set THROWAWAY_MACHINE=1 to be powered off" >&2; exit 2; }

cut="poweroff -fn"
exits() { code=$1; shift; "$@" >/dev/null 2>&1; [ $? = "$code" ]; }

# If this survives, the cut loses nothing and the other cases prove nothing.
do_control() { tenure run l --label unsynced -- true; }
check_control() { ! tenure history l --json | grep -q unsynced; }

do_claim() { tenure acquire l --ttl 1h --id a; }
check_claim() { exits 75 tenure run l -- true && tenure release l --id a; }

do_long_record() { for id in $(seq 25); do tenure acquire l --shared --ttl 1h --id "$id"; done; }
check_long_record() { [ "$(tenure status l --json | grep -o '"shared"' | wc -l)" = 25 ]; }

do_renewal() { tenure acquire l --ttl 1s --id a && sync && tenure renew l --id a --ttl 1h; }
check_renewal() { exits 75 tenure run l --wait=2s -- true; }

do_release() { do_claim && sync && tenure release l --id a; }
check_release() { tenure run l -- true; }

do_hold() { tenure disable l; }
check_hold() { exits 75 tenure run l -- true; }

do_hold_during_run() { tenure run l -- tenure disable l; }
check_hold_during_run() { check_hold; }

do_lifted_hold() { do_hold && sync && tenure enable l; }
check_lifted_hold() { check_release; }

do_success() { tenure run l --every 1d -- true; }
check_success() { tenure run l --every 1d -- false; }

do_mark() { tenure once l --unless false -- $cut; }
check_mark() { exits 125 tenure once l --unless true -- true; }

do_cleared_mark() { tenure once l --unless false -- true; }
check_cleared_mark() { tenure once l --unless true -- false; }

do_value() { tenure refresh l --lifetime 1h -- echo new; }
check_value() { [ "$(tenure refresh l --lifetime 1h -- false)" = new ]; }

do_value_in_file() { tenure refresh l --lifetime 1h --file token -- echo new; }
check_value_in_file() { [ "$(tenure refresh l --lifetime 1h --file token -- false)" = new ]; }

do_output() { echo old >dump && sync && tenure run l --output dump -- seq 9999; }
check_output() { seq 9999 | cmp - dump; }

do_half_output() { echo old >dump && sync && tenure run l --output dump -- sh -c "seq 9999; $cut"; }
check_half_output() { [ "$(cat dump)" = old ]; }

# `make KEY FILES SCRIPT [OPTION...]` builds a folder of FILES files that each hold KEY, then runs SCRIPT.
make() {
    key=$1 files=$2 script=$3; shift 3
    tenure once l --makes cache/it --key "$key" "$@" -- sh -c "mkdir -p \"\$TENURE_OUTPUT/sub\" &&
        for n in \$(seq $files); do echo $key >\"\$TENURE_OUTPUT/sub/\$n\"; done; $script"
}
has() { [ "$(cat cache/it/sub/* | grep -cx "$1")" = "$2" ]; }
is_made() { has "$1" "$2" && make "$1" "$2" false; }
is_tidy() { [ "$(ls -A cache | xargs)" = ".it.tenure it" ]; }

do_small_tree() { make 1 3 :; }
check_small_tree() { is_made 1 3; }

do_big_tree() { make 1 400 :; }
check_big_tree() { is_made 1 400; }

do_rebuild() { make 1 3 : && sync && make 2 4 :; }
check_rebuild() { is_made 2 4 && make 1 3 : && has 1 3 && is_tidy; }

do_in_place() { make 1 3 : && sync && make 2 4 : --in-place; }
check_in_place() { is_made 2 4; }

# These three sync the job's files, so that there is something to mistake for the result.
do_half_tree() { make 1 2 "sync; $cut"; }
check_half_tree() { [ ! -e cache/it ] && make 1 3 : && has 1 3 && is_tidy; }

do_half_rebuild() { make 1 3 : && make 2 2 "sync; $cut"; }
check_half_rebuild() { is_made 1 3 && make 2 4 : && has 2 4 && is_tidy; }

do_half_in_place() { make 1 3 : && sync && make 2 2 "sync cache/it/sub/*; $cut" --in-place; }
check_half_in_place() { make 1 3 : --in-place && has 1 3 && is_tidy; }

do_checkpoint() { seq 12 | tenure sweep l -q --chunk 4 -- sh -c "[ \$0 != 9 ] || $cut"; }
check_checkpoint() { [ "$(seq 12 | tenure sweep l -q --resume -- echo)" = "$(seq 9 12)" ]; }

do_cycle() { seq 3 | tenure sweep l -q --every 1d -- true; }
check_cycle() { seq 3 | tenure sweep l -q --every 1d -- false; }

do_fence() { date -s 2099-01-01 && tenure run l -- true && tenure forget l; }
check_fence() { [ "$(tenure run l -- sh -c 'echo $TENURE_FENCE')" -gt 4070000000000000 ]; }

# Each case runs in a new store, and in one whose lease is on the disk already.
if [ ! -e todo ]; then
    sed -n 's/^do_\([a-z_]*\)().*/\1 new\n\1 used/p' "$0" >todo
else
    read -r name store <todo
    (cd "$name-$store" && TENURE_STORE=$PWD/a/store && export TENURE_STORE && "check_$name") &&
        echo "ok $name $store" || echo "FAILED $name $store"
    sed -i 1d todo
fi
read -r name store <todo || { echo finished; sync; $cut; }
mkdir "$name-$store" && cd "$name-$store" || exit
export TENURE_STORE="$PWD/a/store"
[ "$store" = new ] || tenure run l -- true
sync
"do_$name" >/dev/null || echo "FAILED to begin $name $store"
$cut
