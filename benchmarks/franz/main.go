// A bare copy loop on franz-go: no positions, no transactions, and an exit at the first error.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"log"
	"runtime/debug"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	source       = flag.String("source", "", "the source's host:port")
	target       = flag.String("target", "", "the target's host:port")
	topics       = flag.String("topics", "", "a comma list")
	prefix       = flag.String("prefix", "", "what a copy's name starts with")
	header       = flag.String("header", "", "name=value, added to every record")
	codec        = flag.String("codec", "none", "none, lz4 or zstd")
	authority    = flag.String("authority", "", "a certificate as PEM; turns TLS on")
	linger       = flag.Duration("linger", 0, "how long a batch waits to fill")
	fetchBytes   = flag.Int("partition-fetch-bytes", 1<<20, "the most of one partition in a fetch")
	heldRecords  = flag.Int("buffered-records", 100_000, "the most records not yet acknowledged")
	codecsByName = map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(),
		"lz4":  kgo.Lz4Compression(),
		"zstd": kgo.ZstdCompression(),
	}
)

func main() {
	flag.Parse()
	debug.SetGCPercent(400)

	names := strings.Split(*topics, ",")
	copies := map[string]string{}
	for _, name := range names {
		copies[name] = *prefix + name
	}
	var added []kgo.RecordHeader
	if name, value, found := strings.Cut(*header, "="); found {
		added = []kgo.RecordHeader{{Key: name, Value: []byte(value)}}
	}

	consumer := connect(*source,
		kgo.ConsumeTopics(names...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxPartitionBytes(int32(*fetchBytes)),
		kgo.WithPools(new(pools)),
	)
	producer := connect(*target,
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(codecsByName[*codec]),
		kgo.ProducerBatchMaxBytes(1<<20),
		kgo.ProducerLinger(*linger),
		kgo.MaxBufferedRecords(*heldRecords),
		kgo.MaxBufferedBytes(256<<20),
	)

	ctx := context.Background()
	for {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			log.Fatal(err)
		}
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			topic := copies[fetched.Topic]
			for _, record := range fetched.Records {
				record.Topic = topic
				if len(record.Headers) == 0 {
					record.Headers = added
				} else {
					record.Headers = append(record.Headers, added...)
				}
				producer.Produce(ctx, record, acknowledged)
			}
		})
	}
}

func acknowledged(record *kgo.Record, err error) {
	if err != nil {
		log.Fatal(err)
	}
	record.Recycle()
}

func connect(address string, options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.SeedBrokers(address))
	if *authority != "" {
		trusted := x509.NewCertPool()
		trusted.AppendCertsFromPEM([]byte(*authority))
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: trusted}))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		log.Fatal(err)
	}
	return client
}
