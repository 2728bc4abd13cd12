package measure

import (
	"os"
	"runtime"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestATableShowsMediansWithTheirRanges(t *testing.T) {
	table := NewTable("Results", "Measure", "Value")
	table.Add("speed", Samples{1234.4, 9, 11}.String())
	table.Add("size", Samples{0.5, 0.012}.String())
	table.Add("absent", Samples(nil).String())
	want := `### Results

| Measure | Value |
|---|---|
| speed | 11.0 (9.00–1234) |
| size | 0.256 (0.0120–0.500) |
| absent | – |

`
	if diff := cmp.Diff(want, table.String()); diff != "" {
		t.Error(diff)
	}
}

func TestPercentilesAreSamples(t *testing.T) {
	for p, want := range map[float64]float64{0: 1, 25: 1, 26: 2, 50: 2, 99: 4, 100: 4} {
		if got := (Samples{4, 1, 3, 2}).Percentile(p); got != want {
			t.Errorf("percentile %g is %g, want %g", p, got, want)
		}
	}
}

func TestAProcessCanBeMeasured(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it needs Linux")
	}
	self := Process(os.Getpid())
	if cpu, err := self.CPU(); err != nil || cpu <= 0 {
		t.Errorf("CPU is %v, %v", cpu, err)
	}
	if memory, err := self.Memory(); err != nil || memory.Now < MiB || memory.Peak < MiB {
		t.Errorf("memory is %+v, %v", memory, err)
	}
}
