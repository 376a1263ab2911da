"""The sandbox's store through boto3."""

import functools

import boto3
from botocore.config import Config


@functools.cache
def s3_client(minio):
    return boto3.Session().client(
        "s3",
        endpoint_url=minio.endpoint,
        region_name=minio.region,
        aws_access_key_id=minio.access_key,
        aws_secret_access_key=minio.secret_key,
        config=Config(proxies={}),
    )


def list_objects(minio, bucket, prefix=""):
    pages = s3_client(minio).get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return [entry for page in pages for entry in page.get("Contents", [])]


def list_keys(minio, bucket, prefix=""):
    return [entry["Key"] for entry in list_objects(minio, bucket, prefix)]


def read_object(minio, bucket, key):
    return s3_client(minio).get_object(Bucket=bucket, Key=key)["Body"].read()


def read_objects(minio, bucket, prefix=""):
    """Every object's bytes, in the order of their keys."""
    return {key: read_object(minio, bucket, key) for key in list_keys(minio, bucket, prefix)}
