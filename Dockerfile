FROM python:3.12-slim-bookworm

# For an NVIDIA GPU: --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.13.0
COPY . /source
RUN pip install --no-cache-dir /source \
    && useradd --create-home treebank \
    && install --directory --owner treebank /project /home/treebank/.cache

USER treebank
WORKDIR /project
EXPOSE 8000
ENTRYPOINT ["sh", "/source/deploy/entrypoint.sh"]
CMD ["serve", "--host", "0.0.0.0"]
