package netaddr

import "net/netip"

// ec2Metadata is the one cloud metadata address in wide use that is not link-local.
var ec2Metadata = netip.MustParseAddr("fd00:ec2::254")

// IsLinkLocalOrMetadata reports whether an IP may be where a cloud hands out the host's credentials.
func IsLinkLocalOrMetadata(ip netip.Addr) bool {
	return ip.IsLinkLocalUnicast() || ip.WithZone("") == ec2Metadata
}
