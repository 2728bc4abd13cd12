package consul

import "testing"

func TestATagIsNeverReportedGoneBeforeItsHeir(t *testing.T) {
	tag := func(c *fakeConsul, key string, tags ...string) {
		c.edit(func() {
			entry := c.entries[key]
			entry.Service.Tags = tags
			c.entries[key] = entry
		}, namesFeed)
	}
	for name, test := range map[string]struct {
		leave func(*fakeConsul)
		after string
	}{
		"deregistered":                {func(c *fakeConsul) { c.deregister("old@n1") }, "new@n1:1"},
		"registered again without it": {func(c *fakeConsul) { c.register("old", "n1", 2, "critical") }, "new@n1:1 old@n1:2!"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			consul := newFake(t)
			consul.register("old", "n1", 1, "passing")
			tag(consul, "old@n1", "muster.host=a.test")
			o := follow(t, consul, Options{})
			o.awaitContent("old@n1:1")
			o.awaitBlockingQueries()

			// Word of the old service's check comes first, and none of the new name.
			consul.edit(func() { consul.held[namesFeed] = true })
			consul.register("new", "n1", 1, "")
			tag(consul, "new@n1", "muster.host=a.test")
			test.leave(consul)
			o.await("any change", func() bool { return len(o.states) > 1 })
			o.checkHistory("old@n1:1", test.after)
		})
	}
}
