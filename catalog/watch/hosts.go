package watch

import (
	"slices"

	"github.com/muster/muster/catalog"
)

// This file keeps track of which services use which host names, so that a new DNS answer reassembles only those.

// hostChanged is called by the DNS cache, from a goroutine of its own.
func (s *store) hostChanged(host string) {
	s.hostsMu.Lock()
	s.changedHosts = append(s.changedHosts, host)
	s.hostsMu.Unlock()
	s.watcher.signal()
}

func (s *store) touchChangedHosts() {
	s.hostsMu.Lock()
	defer s.hostsMu.Unlock()
	for _, host := range s.changedHosts {
		for name := range s.usersOf[host] {
			s.dirty[name] = true
		}
	}
	s.changedHosts = nil
}

// recordHosts replaces the host names that a service uses, and stops resolving those that none uses any more.
func (s *store) recordHosts(name catalog.ServiceName, hosts []string) {
	slices.Sort(hosts)
	for _, host := range hosts {
		if s.usersOf[host] == nil {
			s.usersOf[host] = nameSet{}
		}
		s.usersOf[host][name] = true
	}
	for _, host := range s.hostsOf[name] {
		if _, kept := slices.BinarySearch(hosts, host); kept {
			continue
		}
		delete(s.usersOf[host], name)
		if len(s.usersOf[host]) == 0 {
			delete(s.usersOf, host)
			s.names.Forget(host)
		}
	}
	if len(hosts) == 0 {
		delete(s.hostsOf, name)
	} else {
		s.hostsOf[name] = slices.Compact(hosts)
	}
}
