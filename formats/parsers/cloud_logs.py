"""The fields of Yandex Cloud's Audit Trails events and Cloud Logging entries."""

#: By type and not by position, since a path need not start with an organization.
_RESOURCES = {
    "org": "organization-manager.organization",
    "cloud": "resource-manager.cloud",
    "folder": "resource-manager.folder",
}
_RESOURCE_FIELDS = "\n".join(
    f"{level}_{part}:utf8=resource_metadata.path[resource_type={kind}].resource_{part}"
    for level, kind in _RESOURCES.items()
    for part in ("id", "name")
)

AUDIT_TRAILS = f"""
    event_id:utf8:key, event_source:utf8, event_type:utf8, event_time:datetime
    authenticated:any=authentication.authenticated
    subject_type:utf8=authentication.subject_type
    subject_id:utf8=authentication.subject_id
    subject_name:utf8=authentication.subject_name
    authorized:any=authorization.authorized
    remote_address:utf8=request_metadata.remote_address
    user_agent:utf8=request_metadata.user_agent
    request_id:utf8=request_metadata.request_id
    event_status:utf8, details:any
    {_RESOURCE_FIELDS}
    request_parameters:any, operation_id:utf8=response.operation_id
"""
CLOUD_LOGGING = """
    timestamp:datetime:key, uid:utf8:key, resource:any, ingestedAt:datetime, savedAt:datetime
    level:utf8, message:utf8, jsonPayload:any, streamName:utf8
"""
