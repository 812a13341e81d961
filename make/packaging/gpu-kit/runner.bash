# Stages with time limits. Each job is a process group, so that all of it can be ended.
# shellcheck shell=bash disable=SC2154,SC2034

declare -A job_of results durations
failures=0 deadline=0

# start_job NAME COMMAND...
start_job() {
    set -m
    (
        set -e -o pipefail
        "${@:2}"
    ) </dev/null >"$work/$1.log" 2>&1 &
    job_of[$1]=$!
    set +m
}

# Fails if the job still runs at the deadline.
await_job() {
    while kill -0 "${job_of[$1]}"; do
        ((SECONDS < deadline)) || return
        sleep 0.1
    done
} 2>/dev/null

# Ends what is left of a job, and returns its status. It waits only briefly for the GPU's memory to
# come back, since a process that is stuck in the driver outlives even SIGKILL.
end_job() {
    local pid=${job_of[$1]} tick
    for ((tick = 0; tick < 20; tick++)); do
        kill -KILL -- "-$pid" || break
        sleep 0.1
    done
    unset "job_of[$1]"
    ! kill -0 "$pid" && wait "$pid"
} 2>/dev/null

end_jobs() {
    local name
    trap '' HUP INT TERM
    for name in "${!job_of[@]}"; do end_job "$name"; done
}

# stage NAME SECONDS COMMAND...
# It also has the seconds that earlier stages left, so that a hang costs later ones none of theirs.
stage() {
    local name=$1 start=$SECONDS result=passed
    deadline=$((deadline + $2))
    printf '%-15s' "$name"
    start_job "$name" "${@:3}"
    await_job "$name" || result='TIMED OUT'
    end_job "$name" || [[ $result != passed ]] || result=FAILED
    results[$name]=$result durations[$name]=$((SECONDS - start))
    [[ $result == passed ]] || failures=$((failures + 1))
    echo "$result, in ${durations[$name]} s"
}

# skip NAME SECONDS RESULT NOTE
skip() {
    deadline=$((deadline + $2))
    results[$1]=$3
    echo "$4" >"$work/$1.log"
}

# field NAME KEY
# Prints a value from the line for programs that a timing stage left, and fails without one.
field() {
    local line pattern=" $2=([^ ]*)"
    [[ $2 != device ]] || pattern=' device=(.*)'
    line=$(grep -a '^timed ' "$work/$1.log") && [[ $line =~ $pattern ]] && echo "${BASH_REMATCH[1]}"
}
