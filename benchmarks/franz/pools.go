package main

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// pools lets the consumer reuse the memory of acknowledged records.
type pools struct {
	inflated, records sync.Pool
}

func (p *pools) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	return take[byte](&p.inflated, 4*len(compressed))
}

func (p *pools) PutDecompressBytes(used []byte) { p.inflated.Put(&used) }

func (p *pools) GetRecords(count int) []kgo.Record { return take[kgo.Record](&p.records, count) }

func (p *pools) PutRecords(used []kgo.Record) { p.records.Put(&used) }

// take may return less than `size`, and the client then grows it.
func take[T any](pool *sync.Pool, size int) []T {
	if used, found := pool.Get().(*[]T); found {
		return *used
	}
	return make([]T, 0, size)
}
