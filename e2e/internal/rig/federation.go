package rig

import (
	"fmt"
	"testing"
)

// federation is the configuration that an agent's options need for the WAN.
func (c *Consul) federation(tb testing.TB, options ConsulOptions) string {
	tb.Helper()
	if !options.WAN && options.Primary == nil {
		return ""
	}
	c.wanAddr = Local(FreePort(tb))
	config := fmt.Sprintf("primary_datacenter = \"dc1\"\nports { serf_wan = %d }\n", Port(c.wanAddr))
	if options.Primary != nil {
		config += fmt.Sprintf("datacenter = %q\nretry_join_wan = [%q]\nretry_interval_wan = \"100ms\"\n", options.Datacenter, options.Primary.wanAddr)
	}
	return config
}

// AwaitFederated waits until the agent's authority is under that of the primary.
func (c *Consul) AwaitFederated(tb testing.TB, primary *Consul) {
	tb.Helper()
	Await(tb, "the primary's root to reach the other datacenter", func() error {
		want, _, err := primary.API.Connect().CARoots(nil)
		if err != nil {
			return err
		}
		got, _, err := c.API.Connect().CARoots(nil)
		if err == nil && (got.ActiveRootID != want.ActiveRootID || got.ActiveRootID == "") {
			err = fmt.Errorf("its root is %q, not %q", got.ActiveRootID, want.ActiveRootID)
		}
		return err
	})
}
