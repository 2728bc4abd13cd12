package report

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/muster/muster/internal/model/traffic"
)

// A server reads hundreds of hosts from each of thousands of proxies every few seconds, so a report is plain varints and
// texts in a fixed order, which are read without allocating. A later release may append to it. Any other change needs a
// new field number and type URL.

const (
	// requestField is the field of an ADS request that holds a report. Neither variant of xDS defines it.
	requestField = 7001
	// typeURL makes a server that knows nothing of reports pass over the request.
	typeURL = "muster/report.v1"
)

var requestTag = protowire.AppendTag(nil, requestField, protowire.BytesType)

// AsRequest returns an encoded report as an encoded request of the ADS stream.
func AsRequest(encoded []byte, delta bool) []byte {
	typeField := protowire.Number(4)
	if delta {
		typeField = 2
	}
	request := protowire.AppendBytes(slices.Clone(requestTag), encoded)
	return protowire.AppendString(protowire.AppendTag(request, typeField, protowire.BytesType), typeURL)
}

// InRequest returns the part of an encoded ADS request that is a report, if it is one of [AsRequest].
func InRequest(request []byte) (encoded []byte, found bool) {
	rest, found := bytes.CutPrefix(request, requestTag)
	if !found {
		return nil, false
	}
	encoded, length := protowire.ConsumeBytes(rest)
	return encoded, length >= 0
}

// Encode returns the report's bytes.
func (r *Report) Encode() []byte {
	b := append([]byte(nil), byte(protowire.EncodeBool(r.Sampled)), byte(protowire.EncodeBool(r.HasVerdicts))) //nolint:gosec // 0 or 1.
	b = appendLength(b, len(r.Clusters))
	for _, cluster := range r.Clusters {
		b = appendLength(protowire.AppendString(b, cluster.Name), len(cluster.Hosts))
		for i := range cluster.Hosts {
			host := &cluster.Hosts[i]
			b = binary.AppendUvarint(protowire.AppendBytes(b, host.Address.Addr().AsSlice()), uint64(host.Address.Port()))
			b = AppendCounts(append(b, byte(host.Verdict)), &host.Counts)
		}
		b = appendLength(b, len(cluster.Routes))
		for i := range cluster.Routes {
			b = AppendCounts(protowire.AppendString(b, cluster.Routes[i].Name), &cluster.Routes[i].Counts)
		}
	}
	b = appendLength(b, len(r.Failures))
	for _, f := range r.Failures {
		b = binary.AppendUvarint(appendTexts(b, f.Listener, f.Route, f.Cluster, string(f.Cause)), f.Count)
		b = appendLength(b, len(f.Samples))
		for _, s := range f.Samples {
			b = appendLength(appendTexts(b, s.Method, s.Host, s.Path, s.Instance, s.Peer, s.Detail), s.Status)
		}
	}
	return b
}

func appendLength(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(max(n, 0))) }

func appendTexts(b []byte, texts ...string) []byte {
	for _, text := range texts {
		b = protowire.AppendString(b, text)
	}
	return b
}

// AppendCounts appends counts in a few bytes. It leaves out the empty buckets of their histogram.
func AppendCounts(b []byte, c *traffic.Counts) []byte {
	b = binary.AppendUvarint(binary.AppendUvarint(b, c.Requests), c.Errors)
	if c.Errors > 0 {
		b = binary.AppendUvarint(b, c.ConnectFailures)
	}
	var filled uint64
	for i, n := range c.Latency {
		filled |= min(n, 1) << i
	}
	b = binary.AppendUvarint(b, filled)
	for _, n := range c.Latency {
		if n > 0 {
			b = binary.AppendUvarint(b, n)
		}
	}
	return b
}

// ConsumeCounts reads what [AppendCounts] wrote, and returns what follows it.
func ConsumeCounts(encoded string, c *traffic.Counts) (rest string) {
	d := decoder{rest: encoded}
	d.counts(c)
	return d.rest
}

var errMalformed = errors.New("the report is cut short, or has a number that is over its limit")

// Decode replaces the report with an encoded one. It reuses the report's lists, and its texts are parts of encoded.
func (r *Report) Decode(encoded string) error {
	d := decoder{rest: encoded}
	r.Sampled, r.HasVerdicts = d.number(1) == 1, d.number(1) == 1
	room := MaxItems
	r.Clusters = resize(r.Clusters, d.length(MaxItems))
	for i := range r.Clusters {
		cluster := &r.Clusters[i]
		cluster.Name = d.text()
		cluster.Hosts = resize(cluster.Hosts, d.length(room))
		for j := range cluster.Hosts {
			d.host(&cluster.Hosts[j])
		}
		cluster.Routes = resize(cluster.Routes, d.length(room-len(cluster.Hosts)))
		for j := range cluster.Routes {
			cluster.Routes[j].Name = d.text()
			d.counts(&cluster.Routes[j].Counts)
		}
		room -= len(cluster.Hosts) + len(cluster.Routes)
	}
	r.Failures = resize(r.Failures, d.length(MaxFailures))
	for i := range r.Failures {
		d.failure(&r.Failures[i])
	}
	if d.failed {
		return errMalformed
	}
	return nil
}

func resize[T any](list []T, length int) []T { return slices.Grow(list[:0], length)[:length] }

// decoder reads the parts of a report. After a failure it reads only zeros.
type decoder struct {
	rest   string
	failed bool
}

func (d *decoder) fail() { d.rest, d.failed = "", true }

// number reads a varint of up to 32 bits.
func (d *decoder) number(limit uint64) (n uint64) {
	for i := range min(len(d.rest), binary.MaxVarintLen32) {
		n |= uint64(d.rest[i]&0x7f) << (7 * i)
		if d.rest[i] < 0x80 && n <= limit {
			d.rest = d.rest[i+1:]
			return n
		} else if d.rest[i] < 0x80 {
			break
		}
	}
	d.fail()
	return 0
}

func (d *decoder) count() uint64 { return d.number(math.MaxUint32) }

// length reads the length of a list or a text, none of whose items is shorter than a byte.
func (d *decoder) length(limit int) int {
	return int(d.number(uint64(min(limit, len(d.rest))))) //nolint:gosec // Neither is negative.
}

func (d *decoder) text() (text string) {
	length := d.length(MaxBytes)
	if length > len(d.rest) {
		d.fail()
		return ""
	}
	text, d.rest = d.rest[:length], d.rest[length:]
	return text
}

func (d *decoder) counts(c *traffic.Counts) {
	*c = traffic.Counts{Requests: d.count(), Errors: d.count()}
	if c.Errors > 0 {
		c.ConnectFailures = min(d.count(), c.Errors)
	}
	for filled := d.number(1<<len(c.Latency) - 1); filled != 0; filled &= filled - 1 {
		c.Latency[bits.TrailingZeros64(filled)] = d.count()
	}
}

func (d *decoder) host(h *Host) {
	ip, _ := netip.AddrFromSlice([]byte(d.text()))
	h.Address = netip.AddrPortFrom(ip, uint16(d.number(math.MaxUint16))) //nolint:gosec // It is within the limit.
	h.Verdict = Verdict(d.number(uint64(CheckTimesOut)))                 //nolint:gosec // So is this.
	d.counts(&h.Counts)
}

func (d *decoder) failure(f *Failure) {
	f.Place, f.Cause, f.Count = Place{d.text(), d.text(), d.text()}, traffic.Cause(d.text()), d.count()
	f.Samples = resize(f.Samples, d.length(traffic.MaxSamples))
	for i := range f.Samples {
		f.Samples[i] = traffic.Sample{
			Method: d.text(), Host: d.text(), Path: d.text(), Instance: d.text(), Peer: d.text(), Detail: d.text(),
			Status: int(d.number(maxStatus)), //nolint:gosec // It is within the limit.
		}
	}
}
