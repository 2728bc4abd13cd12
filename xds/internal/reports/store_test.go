package reports

import (
	"testing"
	"time"

	"github.com/muster/muster/internal/report"
	"github.com/muster/muster/xds/internal/cache"
)

func TestLargeReportsLeaveNoMemoryBehind(t *testing.T) {
	s := newStore(nil, func() time.Time { return time.Unix(1000, 0) })
	const reports = 12
	// Each has its hosts in another place, and so would leave another long list.
	for place := range reports {
		large := report.Report{Clusters: make([]report.Cluster, reports)}
		large.Clusters[place].Hosts = make([]report.Host, report.MaxItems)
		s.enter(submission{from: &reporter{kind: &cache.Kind{}}, view: &cache.View{}, encoded: string(large.Encode()), decode: (*report.Report).Decode})
	}
	kept := 0
	for _, cluster := range s.decoded.Clusters {
		kept += cap(cluster.Hosts)
	}
	if len(s.callers) != 1 || kept > 4*report.MaxItems {
		t.Errorf("%d callers have left room for %d hosts", len(s.callers), kept)
	}
}
