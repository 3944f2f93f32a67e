#!/bin/sh
# Installs those of the named programs that are missing. Without the rights, prints the one command to run.
set -eu

PATH=$PATH:/usr/games # where Debian puts minetestserver
missing= debian= homebrew=
for program in "$@"; do
    command -v "$program" >/dev/null && continue
    missing="$missing $program"
    case $program in
        java) debian="$debian default-jre-headless" homebrew="$homebrew openjdk" ;;
        mvn) debian="$debian maven" homebrew="$homebrew maven" ;;
        redis-server) debian="$debian redis-server" homebrew="$homebrew redis" ;;
        mcs)
            debian="$debian mono-mcs libmono-system-net-http4.0-cil libmono-system-runtime-serialization4.0-cil"
            homebrew="$homebrew mono" ;;
        mono) debian="$debian mono-runtime" homebrew="$homebrew mono" ;;
        minetestserver) debian="$debian minetest-server" homebrew="$homebrew luanti" ;;
        node) debian="$debian nodejs" homebrew="$homebrew node" ;;
        promtool) debian="$debian prometheus" homebrew="$homebrew prometheus" ;;
        *) debian="$debian $program" homebrew="$homebrew $program" ;;
    esac
done
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Missing:$missing. Install them with your package manager; on macOS: brew install$homebrew" >&2
    exit 1
elif [ "$(id -u)" != 0 ]; then
    echo "Missing:$missing. Run this, then try again:" >&2
    echo "  sudo apt-get update && sudo apt-get install -y --no-install-recommends$debian" >&2
    exit 1
fi

# Debian starts a server as soon as it is installed, on the very port that `make up` wants. This says not to.
if [ ! -e /usr/sbin/policy-rc.d ]; then
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $debian
