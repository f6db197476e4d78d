package main

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc64"
	"strings"
	"time"

	"github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/tikv/client-go/v2/rawkv"
	"golang.org/x/exp/maps"
	"golang.org/x/exp/slices"
)

const (
	ttlSeconds = 3600
	// Expiry shifts by rounding to seconds, and by the time that a write takes to reach the target.
	ttlSlackSeconds = 5
	batchSize       = 600
)

// The keyspace DEFAULT, which the client puts in front of every key, and which checksums include.
var keyspacePrefix = []byte{'r', 0, 0, 0}

// A pair is what a key should read as.
type pair struct {
	value   []byte
	expires bool
}

// A model holds what was written. Its keys share a prefix of their own, so that runs do not disturb one another.
type model struct {
	prefix  string
	live    map[string]pair
	deleted [][]byte
}

// checkRaw makes each kind of raw write in the source, and waits until every kind of read agrees in the target.
func checkRaw(sourcePD, targetPD string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	source, err := connect(ctx, sourcePD)
	if err != nil {
		return fmt.Errorf("connecting to the source: %w", err)
	}
	defer source.Close()
	target, err := connect(ctx, targetPD)
	if err != nil {
		return fmt.Errorf("connecting to the target: %w", err)
	}
	defer target.Close()

	written := &model{prefix: fmt.Sprintf("goclient/%x/", time.Now().UnixNano()), live: map[string]pair{}}
	if err := written.write(ctx, source); err != nil {
		return fmt.Errorf("writing to the source: %w", err)
	}
	difference := ctx.Err()
	for ctx.Err() == nil {
		err := written.compare(ctx, source, target)
		if err == nil {
			fmt.Printf("equal: %d keys live, %d deleted\n", len(written.live), len(written.deleted))
			return nil
		}
		// A read that the deadline cut short says less than the one before it.
		if ctx.Err() == nil || difference == nil {
			difference = err
		}
		time.Sleep(pollInterval)
	}
	return fmt.Errorf("the target still differs after %s: %w", timeout, difference)
}

func connect(ctx context.Context, pd string) (*rawkv.Client, error) {
	return rawkv.NewClientWithOpts(ctx, strings.Split(pd, ","), rawkv.WithAPIVersion(kvrpcpb.APIVersion_V2))
}

func (m *model) key(name string) []byte {
	return []byte(m.prefix + name)
}

func (m *model) forget(keys ...[]byte) {
	for _, key := range keys {
		delete(m.live, string(key))
	}
	m.deleted = append(m.deleted, keys...)
}

func (m *model) write(ctx context.Context, client *rawkv.Client) error {
	put := func(name string, value []byte) error {
		m.live[string(m.key(name))] = pair{value: value}
		return client.Put(ctx, m.key(name), value)
	}
	putWithTTL := func(name string, value []byte) error {
		m.live[string(m.key(name))] = pair{value: value, expires: true}
		return client.PutWithTTL(ctx, m.key(name), value, ttlSeconds)
	}
	remove := func(name string) error {
		m.forget(m.key(name))
		return client.Delete(ctx, m.key(name))
	}
	return firstError(
		put("plain", []byte("value")),
		put("binary\x00\xff", []byte{0, 1, 0x80, 0xff}),
		put("large", bytes.Repeat([]byte("0123456789"), 20_000)),
		put("overwritten", []byte("old")),
		put("overwritten", []byte("new")),
		putWithTTL("expiring", []byte("for an hour")),
		putWithTTL("made lasting", []byte("for an hour")),
		put("made lasting", []byte("for good")),
		put("deleted", []byte("gone")),
		remove("deleted"),
		remove("never written"),
		m.writeBatches(ctx, client),
		m.swap(ctx, client),
	)
}

func (m *model) writeBatches(ctx context.Context, client *rawkv.Client) error {
	var keys, values [][]byte
	for i := 0; i < batchSize; i++ {
		keys = append(keys, m.key(fmt.Sprintf("batch/%04d", i)))
		values = append(values, fmt.Appendf(nil, "%0100d", i))
		m.live[string(keys[i])] = pair{value: values[i]}
	}
	if err := client.BatchPut(ctx, keys, values); err != nil {
		return err
	}
	m.forget(keys[:batchSize/3]...)
	return client.BatchDelete(ctx, keys[:batchSize/3])
}

// swap makes two swaps that must succeed and one that must not.
func (m *model) swap(ctx context.Context, client *rawkv.Client) error {
	key := m.key("swapped")
	client.SetAtomicForCAS(true)
	steps := []struct{ from, to, leaves []byte }{
		{nil, []byte("first"), []byte("first")},
		{[]byte("first"), []byte("second"), []byte("second")},
		{[]byte("first"), []byte("wrong"), []byte("second")},
	}
	for _, step := range steps {
		now, swapped, err := client.CompareAndSwap(ctx, key, step.from, step.to)
		if err != nil {
			return err
		}
		// A swap whose reply was lost is sent again, and then finds its own value.
		if swapped {
			now = step.to
		}
		if !bytes.Equal(now, step.leaves) {
			return fmt.Errorf("swapping %q for %q left %q, not %q", step.from, step.to, now, step.leaves)
		}
		m.live[string(key)] = pair{value: step.leaves}
	}
	return nil
}

// compare returns the first way in which the target differs from what was written.
func (m *model) compare(ctx context.Context, source, target *rawkv.Client) error {
	keys := slices.Clone(m.deleted)
	for key := range m.live {
		keys = append(keys, []byte(key))
	}
	values, err := target.BatchGet(ctx, keys)
	if err != nil {
		return err
	}
	for i, key := range keys {
		if err := m.expect("batch get", key, values[i]); err != nil {
			return err
		}
		if bytes.HasPrefix(key, m.key("batch/")) {
			continue
		}
		if err := m.compareKey(ctx, source, target, key); err != nil {
			return err
		}
	}
	return m.compareRange(ctx, target)
}

func (m *model) expect(read string, key, value []byte) error {
	if want := m.live[string(key)].value; !bytes.Equal(value, want) {
		return fmt.Errorf("%s of %q gives %.40q, not %.40q", read, key, value, want)
	}
	return nil
}

func (m *model) compareKey(ctx context.Context, source, target *rawkv.Client, key []byte) error {
	value, err := target.Get(ctx, key)
	if err != nil {
		return err
	}
	if err := m.expect("get", key, value); err != nil || value == nil {
		return err
	}
	var ttls [2]uint64
	for i, client := range []*rawkv.Client{source, target} {
		ttl, err := client.GetKeyTTL(ctx, key)
		if err != nil {
			return err
		}
		if ttl == nil || (*ttl != 0) != m.live[string(key)].expires {
			return fmt.Errorf("%q has lost or gained a TTL", key)
		}
		ttls[i] = *ttl
	}
	if ttls[0] > ttls[1]+ttlSlackSeconds || ttls[1] > ttls[0]+ttlSlackSeconds {
		return fmt.Errorf("%q expires in %d s in the source, and in %d s in the target", key, ttls[0], ttls[1])
	}
	return nil
}

func (m *model) compareRange(ctx context.Context, target *rawkv.Client) error {
	start, end := m.key(""), m.key("\xff")
	keys, values, err := target.Scan(ctx, start, end, rawkv.MaxRawKVScanLimit)
	if err != nil {
		return err
	}
	want := maps.Keys(m.live)
	slices.Sort(want)
	if !slices.EqualFunc(keys, want, func(key []byte, want string) bool { return string(key) == want }) {
		return fmt.Errorf("a scan gives %d keys, which are not the %d written", len(keys), len(want))
	}
	var sum rawkv.RawChecksum
	table := crc64.MakeTable(crc64.ECMA)
	for i, key := range keys {
		if err := m.expect("scan", key, values[i]); err != nil {
			return err
		}
		stored := bytes.Join([][]byte{keyspacePrefix, key, values[i]}, nil)
		sum.Crc64Xor ^= crc64.Checksum(stored, table)
		sum.TotalKvs++
		sum.TotalBytes += uint64(len(stored))
	}
	found, err := target.Checksum(ctx, start, end)
	if err == nil && found != sum {
		return fmt.Errorf("the checksum is %+v, not %+v", found, sum)
	}
	return err
}
