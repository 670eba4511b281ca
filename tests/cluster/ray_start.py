"""`ray start`, without the look-ups on other networks that none of its options turn off."""

import sys
from unittest import mock

from ray.scripts.scripts import main

address = sys.argv[sys.argv.index("--node-ip-address") + 1]
with (
    # The dashboard's server asks three clouds where it runs, even if the dashboard is off.
    mock.patch("ray._private.node.Node.start_api_server"),
    # The tests do not use ray:// addresses.
    mock.patch("ray._private.node.Node.start_ray_client_server"),
    # Ray looks for a route to a public address to learn its own, even if it is given one.
    mock.patch("ray._private.services.node_ip_address_from_perspective", return_value=address),
    mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True),
):
    main()
