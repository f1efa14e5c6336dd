// The application's own page for the GPUs: a switch for each, and the reason if it cannot be used.

#ifndef VIEWER_GPU_PAGE_HPP
#define VIEWER_GPU_PAGE_HPP

#include <QWidget>
#include <gpuhost.hpp>

class QCheckBox;
class QLabel;
class QVBoxLayout;

class GpuPage : public QWidget {
public:
    explicit GpuPage(const gpuhost::Host &shown_host);

    void show_state(const gpuhost_state &state);

private:
    struct Row {
        QCheckBox *is_enabled = nullptr;
        QLabel *note = nullptr;
    };

    Row &row_of(const std::string &id);
    // Makes a choice, and says so if the host refuses it.
    void choose(const std::function<void()> &choice);

    const gpuhost::Host &host;
    QCheckBox *acceleration;
    QVBoxLayout *devices;
    QLabel *problems;
    // Rows are kept when the state changes, and so is the keyboard's focus.
    std::map<std::string, Row> rows;
};

#endif
