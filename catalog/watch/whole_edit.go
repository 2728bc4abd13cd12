package watch

import "github.com/muster/muster/catalog/internal/remote"

// This file keeps the parts of one edit together. Catalog files and the file behind the rules are each
// followed on their own, and take different times to read. So when one has changed, all are read before
// anything is published.

var _ remote.Rescanner = &feed{}

func (f *feed) SetRescan(rescan func()) { f.rescan.Store(&rescan) }

// rescanFiles returns once the rules and every source of files are as they are on disk.
func (w *Watcher) rescanFiles() {
	if w.options.ReloadRules != nil {
		w.options.ReloadRules()
	}
	for _, f := range w.feeds {
		if rescan := f.rescan.Load(); rescan != nil {
			(*rescan)()
		}
	}
}

// collectWholeEdit takes in the news of the sources, and returns the rules that go with it.
func (s *store) collectWholeEdit() *compiledRules {
	s.filesChanged = false
	s.collect()
	rules := s.watcher.rules.Load()
	if !s.started || !s.filesChanged && rules == s.rules {
		return rules
	}
	s.watcher.rescanFiles()
	s.collect()
	return s.watcher.rules.Load()
}
