package mesh

import "cmp"

// SNI returns the server name with which Consul's mesh calls a target. Its gateways route by it.
func (t Trust) SNI(target Target) string {
	name := target.Service.Name + "." + target.Service.Namespace + "." + t.DatacenterSNI(target.Service.Datacenter)
	if target.Subset != "" {
		return target.Subset + "." + name
	}
	return name
}

// DatacenterSNI returns the end of every server name in a datacenter, for which "" means Consul's own.
func (t Trust) DatacenterSNI(datacenter string) string {
	return cmp.Or(datacenter, t.Datacenter) + ".internal." + t.Domain
}
