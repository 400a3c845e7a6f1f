"""`python -m sampler check` confirms that each GPU gives the CPU's bits."""

import argparse
import sys

import sampler

from ._check import check_device


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sampler")
    commands = parser.add_subparsers(required=True, dest="command")
    check = commands.add_parser("check", help="confirm that each GPU gives the CPU's bits")
    check.add_argument("devices", nargs="*", help="such as cuda:1 (default: every GPU)")
    chosen = parser.parse_args().devices

    info = sampler.info()
    for key, value in {"version": sampler.__version__, **info}.items():
        print(f"{key}: {value}", flush=True)
    # Where there is no GPU, asking for one raises the reason.
    devices = chosen or [f"cuda:{number}" for number in range(len(info["gpus"]) or 1)]
    try:
        passed = [check_device(device) for device in devices]
    except (RuntimeError, ValueError) as error:
        sys.exit(f"check failed: {error}")
    sys.exit(0 if all(passed) else "check failed: a GPU gave other bits than the CPU")


if __name__ == "__main__":
    main()
