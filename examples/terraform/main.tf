# Three connectors on a Tailrace worker, through Yandex's provider. See docs/terraform.md.

terraform {
  required_providers {
    yandex = {
      source  = "yandex-cloud/yandex"
      version = ">= 0.222.0"
    }
  }
}

variable "endpoint" {
  description = "The worker's host and tailrace.grpc.port."
  default     = "127.0.0.1:8084"
}

variable "token" {
  description = "TAILRACE_API_TOKEN, or any text if the worker has none."
  sensitive   = true
}

variable "cluster_id" {
  description = "tailrace.yandex.cluster.id, which defaults to the name of the workers' group."
  default     = "tailrace"
}

variable "store" {
  type      = object({ endpoint = string, access_key_id = string, secret_access_key = string })
  sensitive = true
}

provider "yandex" {
  endpoint = var.endpoint
  token    = var.token
  # Remove this if the worker has an https listener.
  plaintext = true
}

locals {
  json_values = {
    "key.converter"                  = "org.apache.kafka.connect.storage.StringConverter"
    "value.converter"                = "org.apache.kafka.connect.json.JsonConverter"
    "value.converter.schemas.enable" = "false"
  }
}

resource "yandex_mdb_kafka_connector" "copy" {
  cluster_id = var.cluster_id
  name       = "copy-from-east"

  connector_config_mirrormaker {
    topics             = "events"
    replication_factor = 1
    source_cluster {
      alias = "east"
      external_cluster {
        bootstrap_servers = "east-1:9092,east-2:9092"
      }
    }
    target_cluster {
      alias = "west"
      this_cluster {}
    }
  }
}

resource "yandex_mdb_kafka_connector" "archive" {
  cluster_id = var.cluster_id
  name       = "archive-events"
  tasks_max  = 2
  properties = merge(local.json_values, { "format.output.type" = "jsonl" })

  connector_config_s3_sink {
    topics                = "events"
    file_compression_type = "gzip"
    s3_connection {
      bucket_name = "tailrace"
      external_s3 {
        endpoint          = var.store.endpoint
        access_key_id     = var.store.access_key_id
        secret_access_key = var.store.secret_access_key
      }
    }
  }
}

resource "yandex_mdb_kafka_connector" "lake" {
  cluster_id = var.cluster_id
  name       = "events-to-iceberg"
  properties = merge(local.json_values, { "iceberg.tables.auto-create-enabled" = "true" })

  connector_config_iceberg_sink {
    topics        = "events"
    control_topic = "control-events"
    metastore_connection {
      catalog_uri = "thrift://metastore:9083"
      warehouse   = "s3a://tailrace/warehouse"
    }
    s3_connection {
      external_s3 {
        endpoint          = var.store.endpoint
        access_key_id     = var.store.access_key_id
        secret_access_key = var.store.secret_access_key
      }
    }
    static_tables {
      tables = "shop.events"
    }
    control_config {
      commit_interval_ms = 60000
    }
  }
}
